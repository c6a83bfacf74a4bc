-- Selection: each map task keeps the rows that pass. Nothing is shuffled.
SELECT * FROM 'queries/data/orders.csv' WHERE item = 'flour' AND quantity > 20;
