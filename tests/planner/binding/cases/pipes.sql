FROM staff s |> WHERE s.id > 1 |> SELECT s.name, id + 1 AS next
  -- means SELECT name, id + 1 AS next FROM staff WHERE id > 1;
FROM teams t |> EXTEND team * 2 AS twice |> WHERE t.team < twice - 10
  -- means SELECT *, team * 2 AS twice FROM teams WHERE team > 10;
FROM teams t |> SET team = team + 1 |> RENAME title AS colour |> SELECT t.team, colour
  -- means SELECT team + 1 AS team, title AS colour FROM teams;
FROM sales |> DROP q1, q2 |> DISTINCT |> ORDER BY sales.shop DESC, 2 |> LIMIT 3 OFFSET 1
  -- means SELECT DISTINCT shop, year FROM sales ORDER BY shop DESC, 2 LIMIT 3 OFFSET 1;
FROM sales |> AGGREGATE sum(q1) AS total, count(*) GROUP BY shop, year // 2 AS half |> WHERE total > 1
  -- means SELECT shop, year // 2 AS half, sum(q1) AS total, count(*) FROM sales GROUP BY ALL HAVING total > 1;
FROM sales |> AGGREGATE count(*) AS n
  -- means SELECT count(*) AS n FROM sales;
FROM sales |> AGGREGATE GROUP BY shop
  -- means SELECT DISTINCT shop FROM sales;
FROM sales |> AGGREGATE sum(q1) AS total GROUP BY ROLLUP (shop, year)
  -- means SELECT shop, year, sum(q1) AS total FROM sales GROUP BY ROLLUP (shop, year);
SELECT id, team FROM staff |> AS s |> FULL JOIN teams t USING (team) |> EXTEND 1 AS one |> SELECT team, s.team, t.title
  -- means SELECT team, s.team, t.title FROM staff s FULL JOIN teams t USING (team);
FROM staff |> CROSS JOIN UNNEST(skills) AS t(skill) |> SELECT id, skill
  -- means SELECT id, skill FROM staff, UNNEST(skills) AS t(skill);
SELECT id FROM staff |> UNION ALL (SELECT 9), (SELECT 9) |> EXCEPT ALL (SELECT src FROM edges), (SELECT 9)
  -- means SELECT * FROM (VALUES (4), (5), (9)) AS t(id);
FROM staff |> WHERE row_number() OVER (PARTITION BY team ORDER BY id) = 1 |> SELECT id
  -- means SELECT id FROM staff QUALIFY row_number() OVER (PARTITION BY team ORDER BY id) = 1;
FROM staff |> ORDER BY -id |> EXTEND id % 2 AS odd |> WHERE odd = 1 |> SELECT id |> LIMIT 2
  -- means SELECT id FROM staff WHERE id % 2 = 1 ORDER BY id DESC LIMIT 2;
SELECT id FROM staff DISTRIBUTE BY RANGE (-id) INTO 3 SORT BY -id
  -- means SELECT id FROM staff ORDER BY id DESC;
FROM staff |> SELECT id |> DISTRIBUTE BY id % 2 INTO 1 |> SORT BY id DESC
  -- means SELECT id FROM staff ORDER BY id DESC;
SELECT id, team FROM staff CLUSTER BY team
  -- means SELECT id, team FROM staff;
WITH t AS (ITERATE (SELECT 1 AS n) STEP (SELECT n * 3000000000 FROM t) MAX 2) FROM t
  -- means SELECT 9000000000000000000 AS n;
WITH t AS (ITERATE (SELECT 1.0 AS n) STEP (SELECT n * 0.5 FROM t) MAX 3) FROM t
  -- means SELECT 0.125e0 AS n;
WITH t(n) AS (ITERATE (SELECT 0.5) STEP (SELECT n + 1 FROM t) MAX 3) FROM t
  -- means SELECT 3.5::DECIMAL(38, 1) AS n;
WITH t AS (ITERATE (SELECT 100 AS n) STEP (SELECT n // 3 FROM t) UNTIL (SELECT t.n = previous.n FROM t, previous) MAX 9) FROM t
  -- means SELECT 0 AS n;
