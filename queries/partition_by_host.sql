-- A custom partitioner: all the pages of a host go to the same part file, in order of URL.
COPY (FROM 'queries/data/pages.csv' |> DISTRIBUTE BY url_host(url) INTO 2 |> SORT BY url)
TO 'out/pages/' (FORMAT csv, OVERWRITE);

FROM read_csv('out/pages/*.csv', filename = true)
|> AGGREGATE list(DISTINCT parse_filename(filename)) AS files, count(*) AS pages
   GROUP BY url_host(url) AS host
|> ORDER BY host;
