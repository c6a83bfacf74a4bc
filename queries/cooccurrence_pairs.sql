-- Co-occurrence by pairs: the key is (word, neighbor), for words at most 2 apart in a line.
FROM read_lines('queries/data/docs/*.txt'), UNNEST(neighbors(tokenize(line), 2)) AS t(p)
|> AGGREGATE count(*) AS n GROUP BY p.word AS word, p.neighbor AS neighbor
|> ORDER BY n DESC, word, neighbor;
