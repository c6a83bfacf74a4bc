-- Word count with a mapper and a reducer in Python.
-- mrql --functions queries/functions.py queries/word_count_python.sql
FROM read_lines('queries/data/docs/*.txt')
|> MAP words(line)
|> REDUCE total(n) BY word
|> ORDER BY n DESC, word
|> LIMIT 10;
