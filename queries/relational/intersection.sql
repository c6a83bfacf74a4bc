-- Intersection: tag each row with its side, and keep the rows that came from both.
SELECT item FROM 'queries/data/orders.csv'
INTERSECT
SELECT item FROM 'queries/data/stock.csv'
ORDER BY item;
