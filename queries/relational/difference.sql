-- Difference: tag each row with its side, and keep the rows that came from the first alone.
SELECT item FROM 'queries/data/orders.csv'
EXCEPT
SELECT item FROM 'queries/data/stock.csv'
ORDER BY item;
