-- Distributed grep: a map with no reduce. Matches come out in the order of the files.
FROM read_lines('queries/data/docs/*.txt')
|> WHERE regexp_matches(line, '(high|low) tide')
|> SELECT parse_filename(filename) AS file, byte_offset, line;
