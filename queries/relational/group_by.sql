-- Grouping: a combiner sums within each map task, and the reducers merge those sums.
SELECT shop, count(*) AS orders, sum(quantity * pence) AS total, avg(quantity) AS mean_quantity
FROM 'queries/data/orders.csv'
GROUP BY shop
HAVING count(*) > 1
ORDER BY shop;
