-- k-means, starting from the first 3 points. Each round, every point picks its nearest centre,
-- and every centre moves to the mean of its points.
WITH points AS (FROM 'queries/data/points.csv'),
centres AS (
  ITERATE (SELECT id AS cluster, x AS cx, y AS cy, 0 AS size FROM points ORDER BY id LIMIT 3)
  STEP (FROM points CROSS JOIN centres
        |> AGGREGATE arg_min(cluster, (x - cx) ^ 2 + (y - cy) ^ 2) AS cluster GROUP BY id, x, y
        |> AGGREGATE avg(x) AS cx, avg(y) AS cy, count(*) AS size GROUP BY cluster)
  UNTIL (SELECT max(abs(centres.cx - previous.cx) + abs(centres.cy - previous.cy)) < 1e-9
         FROM centres JOIN previous USING (cluster))
  MAX 50)
SELECT cluster, round(cx, 3) AS x, round(cy, 3) AS y, size FROM centres ORDER BY cluster;
