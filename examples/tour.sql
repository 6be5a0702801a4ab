-- A tour of Tarn. From the repository's root:  cargo run -- --temp -f examples/tour.sql

-- 1. Clustering ------------------------------------------------------------------------------------

CREATE SCHEMA IF NOT EXISTS main.tour;
USE main.tour;

-- A catalog function gives the built-in k_means a lasting name and a signature of your choosing.
CREATE OR REPLACE FUNCTION segment(input_data TABLE, id_column STRING, columns ARRAY<STRING>, k INT)
RETURNS TABLE (id STRING, cluster_id INT)
LANGUAGE RUST HANDLER 'k_means';

CREATE OR REPLACE TEMP VIEW customers AS
SELECT * FROM VALUES
    ('C001', 25, 35000, 20), ('C002', 45, 85000, 80), ('C003', 35, 55000, 50), ('C004', 50, 95000, 90),
    ('C005', 23, 30000, 15), ('C006', 40, 75000, 70), ('C007', 60, 100000, 95), ('C008', 30, 45000, 40)
    AS t(customer_id, age, annual_income, spending_score);

-- The function takes a whole table, and sees all eight customers at once.
SELECT * FROM segment(
    input_data => TABLE(customers) WITH SINGLE PARTITION,
    id_column  => 'customer_id',
    columns    => array('age', 'annual_income', 'spending_score'),
    k          => 3
) ORDER BY id;

-- Its result is a table too, so it joins back to the customers.
SELECT c.*, s.cluster_id
FROM customers AS c
JOIN segment(TABLE(customers), 'customer_id', array('age', 'annual_income', 'spending_score'), 3) AS s
  ON s.id = c.customer_id
ORDER BY s.cluster_id, c.customer_id;

-- 2. Features ----------------------------------------------------------------------------------------

-- Real data: the flights of 150 aircraft out of New York in early 2013.
CREATE OR REPLACE TABLE flights AS SELECT * FROM 'examples/data/flights.csv';

-- What was known about an aircraft at any given moment? A flight's arrival delay is known only
-- once it has landed, so those features wait 12 hours.
CREATE OR REPLACE FEATURES (
    count(*)       OVER ROLLING (14 DAYS)                              AS flights_14d,
    avg(distance)  OVER SLIDING (28 DAYS EVERY 1 DAY)                  AS usual_distance,
    avg(arr_delay) OVER SLIDING (28 DAYS EVERY 1 DAY) DELAY 12 HOURS   AS usual_delay,
    LATEST(dest)                                                       AS last_destination
) FROM flights ENTITY (tailnum) TIMESERIES time_hour;

-- 3. A training set --------------------------------------------------------------------------------

-- Each flight, whether it arrived late, and the features as they stood before it left. No row sees
-- its own flight or a later one.
SELECT tailnum, time_hour, was_late, flights_14d, round(usual_delay, 1) AS usual_delay, last_destination
FROM training_set(
    TABLE(SELECT tailnum, time_hour, arr_delay > 15 AS was_late FROM flights),
    array('flights_14d', 'usual_delay', 'last_destination'),
    label => 'was_late')
WHERE tailnum = (SELECT min(tailnum) FROM flights)
ORDER BY time_hour
LIMIT 8;

-- 4. Materialization -------------------------------------------------------------------------------

DROP MATERIALIZATION IF EXISTS habits, activity;

-- Windows on a grid can be kept offline, as a Delta table of every day's values. Any can be kept online.
MATERIALIZE FEATURES (usual_distance, usual_delay) INTO habits OFFLINE ONLINE AS OF DATE '2013-04-01';
MATERIALIZE FEATURES (flights_14d, last_destination) INTO activity ONLINE AS OF DATE '2013-04-01';

-- A look-up by key reads the stored values, and never the flights.
SELECT tailnum, flights_14d, round(usual_distance) AS usual_distance, last_destination, _as_of
FROM online_features(
    TABLE(SELECT DISTINCT tailnum FROM flights ORDER BY tailnum LIMIT 4),
    array('flights_14d', 'usual_distance', 'last_destination'))
ORDER BY tailnum;

-- 5. Segments over features ------------------------------------------------------------------------

SELECT cluster_id,
       count(*)                      AS aircraft,
       round(avg(flights_14d), 1)    AS flights_14d,
       round(avg(usual_distance))    AS usual_distance,
       round(avg(usual_delay), 1)    AS usual_delay
FROM k_means(
    TABLE(online_features(TABLE(SELECT DISTINCT tailnum FROM flights), array('flights_14d', 'usual_distance', 'usual_delay'))),
    columns => array('flights_14d', 'usual_distance', 'usual_delay'),
    k => 4, standardize => true, nulls => 'mean')
GROUP BY cluster_id
ORDER BY cluster_id;
