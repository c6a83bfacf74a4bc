-- Phrase search on an inverted index.
CREATE TABLE postings AS
FROM read_text('queries/data/docs/*.txt'), UNNEST(tokenize(content)) WITH ORDINALITY AS t(term, pos)
|> AGGREGATE count(*) AS tf, list(pos ORDER BY pos) AS positions
   GROUP BY term, parse_filename(filename, true) AS doc;

-- Each word of the phrase votes for the position at which the phrase would start.
-- A position with every word's vote is a match.
WITH phrase AS (SELECT tokenize('at low tide the') AS words)
FROM phrase, UNNEST(words) WITH ORDINALITY AS w(term, place)
|> JOIN postings USING (term)
|> CROSS JOIN UNNEST(positions) AS p(pos)
|> AGGREGATE count(*) = any_value(len(words)) AS found GROUP BY doc, pos - place + 1 AS start
|> WHERE found
|> SELECT doc, start
|> ORDER BY doc, start;
