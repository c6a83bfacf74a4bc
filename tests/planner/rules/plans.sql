-- fold_constants, unwrap_cast_in_comparison, negate_condition
SELECT id FROM sales WHERE day < DATE '2024-03-01' + INTERVAL 1 MONTH AND NOT 2.5 > quantity;

-- factor_or, infer_from_or, merge_equalities_to_in_list
SELECT s.id FROM sales AS s, items AS i
WHERE (item = i.id AND colour = 'red' AND quantity = 1)
   OR (item = i.id AND colour = 'blue' AND quantity = 2);

-- infer_from_equalities
SELECT colour FROM sales LEFT JOIN items ON item = items.id WHERE item < 10;

-- simplify_outer_joins
SELECT day FROM sales FULL JOIN items ON item = items.id WHERE colour = 'red' AND quantity > 5;

-- order_joins: the selective dimension first, and the smaller side on the right
SELECT city, colour FROM shops, items, sales
WHERE shop = shops.id AND item = items.id AND items.id < 100;

-- order_joins: a semi join with a large table waits until few rows are left
SELECT day FROM sales AS s, shops
WHERE shop = shops.id AND city = 'Oslo'
  AND EXISTS (FROM sales WHERE item = s.item AND shop <> s.shop);

-- decorrelate_plan: equalities need no domain, and a count of no rows is 0
SELECT id, (SELECT count(*) FROM sales WHERE item = items.id) AS sold FROM items;

-- decorrelate_plan: other conditions do
SELECT id, (SELECT max(quantity) FROM sales WHERE shop < shops.id) AS most FROM shops;

-- decorrelate_plan: NOT IN
SELECT id FROM items WHERE id NOT IN (SELECT item FROM sales);

-- decorrelate_plan: a correlated LIMIT, then push_top_n_below_window
SELECT id, (SELECT day FROM sales WHERE item = items.id ORDER BY quantity LIMIT 1) AS day FROM items;

-- push_filters: into a shared definition; a cast stays above the join
WITH totals AS (SELECT shop, item, sum(quantity) AS total FROM sales GROUP BY ALL)
SELECT a.total - b.total AS lead FROM totals AS a JOIN totals AS b USING (item), items
WHERE a.shop = 1 AND b.shop = 2 AND item = items.id AND colour::INTEGER > 0;

-- inline_lets, propagate_empty, prune_columns, push_limit
WITH both_kinds AS (SELECT 'item' AS kind, * FROM items UNION ALL SELECT 'shop', * FROM shops)
SELECT upper(colour) AS name FROM both_kinds WHERE kind = 'shop' ORDER BY id LIMIT 3;

-- share_repeated_aggregates
SELECT shop FROM (SELECT shop, sum(quantity) AS total FROM sales GROUP BY shop)
WHERE total > (SELECT avg(total) FROM (SELECT shop, sum(quantity) AS total FROM sales GROUP BY shop));

-- rewrite_distinct_as_grouping
SELECT count(DISTINCT item) AS items, count(*) AS sales FROM sales;

-- group_before_join
SELECT city, sum(quantity) AS total FROM sales JOIN shops ON shop = shops.id GROUP BY city;

-- extract_common_subexpressions
SELECT md5(city) || 'a' AS a, md5(city) || 'b' AS b FROM shops;
