-- TeraSort. Generate records of 100 bytes: a key of 10, and a value of 90.
CREATE VIEW records AS
SELECT left(md5(i::VARCHAR), 10) AS key, lpad(i::VARCHAR, 90, '.') AS value FROM range(20000) AS t(i);

-- Sampled split points give each of 4 reducers a range of keys, which it sorts and writes.
COPY (FROM records |> DISTRIBUTE BY RANGE (key) INTO 4 |> SORT BY key)
TO 'out/terasort/' (FORMAT parquet, OVERWRITE);

-- Validate: read in name order, no key is below the one before it, and no record is lost or changed.
FROM read_parquet('out/terasort/*.parquet', filename = true)
|> EXTEND key < lag(key) OVER () AS misplaced
|> AGGREGATE count(DISTINCT filename) AS files, count(*) AS records,
             count(*) FILTER (misplaced) AS out_of_order,
             bit_xor(hash(key, value)) = (SELECT bit_xor(hash(key, value)) FROM records) AS same_records;
