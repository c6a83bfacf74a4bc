CREATE TABLE staff (id INTEGER, Name VARCHAR, team INTEGER, pay DECIMAL(8, 2), joined DATE,
                    skills VARCHAR[], home STRUCT(city VARCHAR, Floor INTEGER));
INSERT INTO staff VALUES
  (1, 'ash', 10, 300.50, '2020-01-31', ['sql', 'go'], {city: 'Oslo', floor: 2}),
  (2, 'birch', 10, 200, '2020-02-03', [], {city: 'Lima', floor: NULL}),
  (3, 'cedar', 20, 200, '2021-06-01', ['sql'], NULL),
  (4, 'élm', NULL, NULL, NULL, NULL, {city: 'Oslo', floor: 7}),
  (5, NULL, 20, 50.25, '2021-06-02', ['c', NULL, 'sql'], {city: NULL, floor: 1});
CREATE TABLE teams (team BIGINT, title VARCHAR);
INSERT INTO teams VALUES (10, 'red'), (20, 'blue'), (30, 'green'), (NULL, 'none');
CREATE TABLE sales (shop VARCHAR, year INTEGER, q1 INTEGER, q2 INTEGER);
INSERT INTO sales VALUES ('a', 2023, 1, 2), ('a', 2024, 3, NULL), ('b', 2024, 5, 6),
  ('b', 2024, 5, 6), ('c', 999, NULL, NULL), ('c', NULL, 7, 8);
CREATE TABLE edges AS FROM (VALUES (1, 2), (2, 3), (3, 1), (3, 4), (7, 8)) AS t(src, dst);
CREATE VIEW paid (who, amount) AS SELECT name, pay, team FROM staff WHERE pay > 100;
