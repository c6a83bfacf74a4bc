-- PageRank. Each round, a page shares 85% of its rank among the pages that it links to.
-- The other 15%, and all the rank of a dead end, is spread over every page.
WITH links AS (FROM 'queries/data/links.csv'),
pages AS (
  SELECT page, count(dst) AS degree
  FROM (SELECT src AS page FROM links UNION SELECT dst FROM links) LEFT JOIN links ON page = src
  GROUP BY page),
total AS (SELECT count(*) AS n FROM pages),
ranks AS (
  ITERATE (SELECT page, degree, 1 / n AS rank FROM pages, total)
  STEP (
    WITH received AS (
      SELECT dst AS page, sum(rank / degree) AS share FROM ranks JOIN links ON page = src GROUP BY dst),
    dead_ends AS (SELECT coalesce(sum(rank), 0) AS stranded FROM ranks WHERE degree = 0)
    -- A LEFT JOIN keeps the pages that nothing links to.
    SELECT page, degree, (0.15 + 0.85 * stranded) / n + 0.85 * coalesce(share, 0) AS rank
    FROM pages LEFT JOIN received USING (page), dead_ends, total)
  UNTIL (SELECT sum(abs(ranks.rank - previous.rank)) < 1e-6 FROM ranks JOIN previous USING (page))
  MAX 100)
SELECT page, round(rank, 4) AS rank FROM ranks ORDER BY rank DESC, page;
