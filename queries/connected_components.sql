-- Connected components. Each round, a node takes the least label among itself and its neighbours.
WITH links AS (FROM 'queries/data/links.csv'),
edges AS (SELECT src, dst FROM links UNION SELECT dst, src FROM links),
labels AS (
  ITERATE (SELECT DISTINCT src AS node, src AS label FROM edges)
  STEP (SELECT dst AS node, least(dst, min(label)) AS label
        FROM labels JOIN edges ON node = src GROUP BY dst)
  UNTIL (SELECT bool_and(labels.label = previous.label) FROM labels JOIN previous USING (node))
  MAX 200)
SELECT label, list(node ORDER BY node) AS nodes FROM labels GROUP BY label ORDER BY label;
