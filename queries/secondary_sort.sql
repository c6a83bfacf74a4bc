-- The inverted index by secondary sort. The shuffle puts each term's values in order,
-- so the Python reducer streams through them and sorts nothing.
-- mrql --functions queries/functions.py queries/secondary_sort.sql
FROM read_text('queries/data/docs/*.txt'), UNNEST(tokenize(content)) WITH ORDINALITY AS t(term, pos)
|> SELECT term, parse_filename(filename, true) AS doc, pos
|> JOIN 'queries/data/pages.csv' USING (doc)
|> REDUCE postings(doc, url, pos) BY term SORT BY doc, pos
|> ORDER BY term;
