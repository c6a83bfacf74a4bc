-- An inverted index: for each term, its documents in order, with frequencies and positions.
FROM read_text('queries/data/docs/*.txt'), UNNEST(tokenize(content)) WITH ORDINALITY AS t(term, pos)
|> AGGREGATE count(*) AS tf, list(pos ORDER BY pos) AS positions
   GROUP BY term, parse_filename(filename, true) AS doc
-- The table of URLs is small, so it is broadcast.
|> JOIN 'queries/data/pages.csv' USING (doc)
|> AGGREGATE count(*) AS df, list({doc: doc, url: url, tf: tf, positions: positions} ORDER BY doc) AS postings
   GROUP BY term
|> ORDER BY term;
