id: k_means_scores
name: K-Means Scores
description: Rates several values of k, to choose among them
config:
  type: object
  required: [columns, k_values]
  additionalProperties: false
  properties:
    k_values:
      type: array
      items: {type: integer}
      title: Numbers of clusters
      default: [2, 3, 4, 5, 6, 7, 8]
      x-ui:
        widget: multi-select
        optionsSource: {type: static, values: [2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 20]}
