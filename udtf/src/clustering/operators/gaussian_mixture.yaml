id: gaussian_mixture
name: Gaussian Mixture
description: Gives each row one of k elliptical clusters, and a probability
config:
  type: object
  required: [columns]
  additionalProperties: false
  properties:
