-- Customers segmented by recency, frequency and monetary value.
-- From the repository's root:  cargo run -- --temp -f examples/rfm.sql

-- Made-up purchases. Customer n buys every 2 to 21 days, and some stop early in the year.
CREATE TABLE purchases AS
SELECT c.value AS customer_id,
       CAST(DATE '2025-01-01' + CAST(d.value AS INT) AS TIMESTAMP) AS bought_at,
       10 + (c.value % 4) * 35 + (c.value * d.value) % 17 AS amount
FROM range(200) AS c, range(180) AS d
WHERE (d.value + c.value) % (2 + c.value % 20) = 0 AND d.value < 180 - (c.value % 3) * 45;

CREATE FEATURES (
    LATEST(bought_at)                   AS last_purchase,
    count(*)    OVER ROLLING (180 DAYS) AS frequency,
    sum(amount) OVER ROLLING (180 DAYS) AS monetary
) FROM purchases ENTITY (customer_id) TIMESERIES bought_at;

-- Recency also depends on when it is asked for, and that comes with each row.
CREATE FEATURE asked_at AS REQUEST (asked_at TIMESTAMP);
CREATE FEATURE recency AS (to_unixtime(asked_at) - to_unixtime(last_purchase)) DIV 86400;

-- One query: the features as of 1 July, then four clusters of them.
SELECT cluster_id,
       count(*)                 AS customers,
       round(avg(recency), 1)   AS days_since_purchase,
       round(avg(frequency), 1) AS purchases,
       round(avg(monetary))     AS spent
FROM k_means(
    TABLE(
        SELECT * FROM training_set(
            TABLE(SELECT DISTINCT customer_id, TIMESTAMP '2025-07-01' AS asked_at FROM purchases),
            array('recency', 'frequency', 'monetary'),
            timeseries_column => 'asked_at'
        )
    ),
    columns => array('recency', 'frequency', 'monetary'), k => 4, standardize => true
)
GROUP BY cluster_id
ORDER BY spent DESC;
