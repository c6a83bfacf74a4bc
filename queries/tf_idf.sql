-- TF-IDF on an inverted index: the three terms that best set each document apart.
CREATE TABLE postings AS
FROM read_text('queries/data/docs/*.txt'), UNNEST(tokenize(content)) WITH ORDINALITY AS t(term, pos)
|> AGGREGATE count(*) AS tf, list(pos ORDER BY pos) AS positions
   GROUP BY term, parse_filename(filename, true) AS doc;

WITH weights AS (
  SELECT doc, term,
         tf / sum(tf) OVER (PARTITION BY doc)
           * ln((SELECT count(DISTINCT doc) FROM postings) / count(*) OVER (PARTITION BY term)) AS weight
  FROM postings)
SELECT doc, term, weight FROM weights
QUALIFY row_number() OVER (PARTITION BY doc ORDER BY weight DESC, term) <= 3
ORDER BY doc, weight DESC, term;
