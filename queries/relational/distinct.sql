-- Duplicate removal: the whole row is the key, so equal rows meet in one reducer.
SELECT DISTINCT shop, item FROM 'queries/data/orders.csv' ORDER BY shop, item;
