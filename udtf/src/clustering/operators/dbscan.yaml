id: dbscan
name: DBSCAN
description: Finds dense clusters of any shape, and leaves the rest as noise
config:
  type: object
  required: [columns]
  additionalProperties: false
  properties:
    eps: {type: number, title: Neighbourhood radius, default: 0.5, minimum: 0, x-ui: {widget: number}}
    min_points: {type: integer, title: Rows in a dense neighbourhood, default: 5, minimum: 1, x-ui: {widget: number}}
