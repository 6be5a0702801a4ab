CREATE TABLE customers AS SELECT * FROM VALUES
    ('C001', 25, 35000, 20), ('C002', 45, 85000, 80), ('C003', 35, 55000, 50), ('C004', 50, 95000, 90),
    ('C005', 23, 30000, 15), ('C006', 40, 75000, 70), ('C007', 60, 100000, 95), ('C008', 30, 45000, 40)
AS t(customer_id, age, annual_income, spending_score);

CREATE SCHEMA example_output;

CREATE FUNCTION example_output.k_means (input_data TABLE, id_column STRING, columns ARRAY<STRING>, k INT)
RETURNS TABLE (id STRING, cluster_id INT)
LANGUAGE PYTHON HANDLER 'Segments' AS $$
"""
schema: custom-operator-v0.1.0
type: uc-udtf
id: kmeans
name: K-Means Clustering
config:
  type: object
  required: [k, id_column, columns]
  properties:
    k: {type: number, title: Number of Clusters, default: 3, minimum: 1, maximum: 100, x-ui: {widget: number}}
    id_column:
      type: string
      title: ID Column
      x-ui: {widget: select, optionsSource: {type: inputColumns, port: input_data}}
    columns:
      type: array
      items: {type: string}
      title: Feature Columns
      x-ui: {widget: multi-select, optionsSource: {type: inputColumns, port: input_data}}
ports:
  input: [{name: input_data}]
  output: [{name: output}]
"""
from sklearn.cluster import KMeans

class Segments:
    def __init__(self):
        self.ids, self.points = [], []

    def eval(self, row, id_column, columns, k):
        self.k = k
        self.ids.append(str(row[id_column]))
        self.points.append([float(row[column] or 0) for column in columns])

    def terminate(self):
        fit = KMeans(min(self.k, len(self.ids)), n_init=10, random_state=42).fit(self.points)
        yield from zip(self.ids, fit.labels_.tolist())
$$;
