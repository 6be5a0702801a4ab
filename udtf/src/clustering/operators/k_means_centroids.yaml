id: k_means_centroids
name: K-Means Centroids
description: Describes each of k clusters by its size and its centre
config:
  type: object
  required: [columns]
  additionalProperties: false
  properties:
