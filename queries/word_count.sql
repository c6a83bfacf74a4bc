-- Word count. Map: split each line into words. Combine and reduce: add up each word's count.
FROM read_lines('queries/data/docs/*.txt'), UNNEST(tokenize(line)) AS t(word)
|> AGGREGATE count(*) AS n GROUP BY word
|> ORDER BY n DESC, word
|> LIMIT 10;
