id: k_means
name: K-Means
description: Gives each row one of k clusters
config:
  type: object
  required: [columns]
  additionalProperties: false
  properties:
