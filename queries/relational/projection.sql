-- Projection: each map task computes the columns. Nothing is shuffled.
SELECT id, upper(item) AS item, quantity * pence AS total FROM 'queries/data/orders.csv';
