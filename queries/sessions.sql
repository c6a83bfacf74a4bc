-- Sessions in a web log: a gap of over 30 minutes between a visitor's requests starts a new one.
FROM read_lines('queries/data/access.log')
|> SELECT regexp_extract(line, '^(\S+) \S+ \S+ \[(.*?)\] "\S+ (\S+)', ['ip', 'time', 'path']) AS hit
|> SELECT hit.ip AS ip, strptime(hit.time, '%d/%b/%Y:%H:%M:%S %z') AS time, hit.path AS path
-- Both windows and the grouping work on the rows of one ip, so they share one shuffle.
|> EXTEND time - lag(time) OVER (PARTITION BY ip ORDER BY time) AS gap
|> EXTEND count(*) FILTER (gap IS NULL OR gap > INTERVAL 30 MINUTE)
            OVER (PARTITION BY ip ORDER BY time) AS session
|> AGGREGATE min(time) AS started, date_diff('second', min(time), max(time)) AS seconds,
             list(path ORDER BY time) AS paths
   GROUP BY ip, session
|> ORDER BY ip, session;
