-- Join: a small side is broadcast to every map task. Two large sides are shuffled by the key.
SELECT id, item, shop, town
FROM 'queries/data/orders.csv' JOIN 'queries/data/shops.csv' USING (shop)
ORDER BY id;
