-- Co-occurrence by stripes: the key is the word, and the value a map from neighbor to count.
-- The counts are those of cooccurrence_pairs.sql, in fewer and larger rows.
FROM read_lines('queries/data/docs/*.txt'), UNNEST(neighbors(tokenize(line), 2)) AS t(p)
|> AGGREGATE histogram(p.neighbor) AS stripe GROUP BY p.word AS word
|> ORDER BY word;
