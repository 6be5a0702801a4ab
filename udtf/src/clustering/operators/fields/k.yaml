    k: {type: integer, title: Number of clusters, default: 3, minimum: 1, x-ui: {widget: number}}
