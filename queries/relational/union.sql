-- Union: map both inputs, shuffle by the whole row, keep one of each.
-- UNION ALL keeps every row, and needs no shuffle.
SELECT item FROM 'queries/data/orders.csv'
UNION
SELECT item FROM 'queries/data/stock.csv'
ORDER BY item;
