-- An operator with every widget and no input, which returns its arguments.
CREATE FUNCTION echo (
    word STRING, story STRING, formula STRING, box BOOLEAN, lever BOOLEAN, amount DOUBLE, share DOUBLE,
    size INT, tags ARRAY<STRING>, steps ARRAY<INT>, `order` STRING DEFAULT 'unset')
RETURNS TABLE (arguments STRING)
LANGUAGE PYTHON HANDLER 'Echo' AS $$
"""
schema: custom-operator-v0.1.0
id: echo
name: <i>Echo</i>
config:
  required: [word]
  properties:
    word: {type: string, title: <b>Word</b>, description: <img src=x>, x-ui: {widget: input}}
    story: {type: string, x-ui: {widget: textarea}}
    formula: {type: string, default: a + b, x-ui: {widget: expression}}
    box: {type: boolean, x-ui: {widget: checkbox}}
    lever: {type: boolean, default: true, x-ui: {widget: toggle}}
    amount: {type: number, default: 1.5, minimum: -2, maximum: 2, x-ui: {widget: number}}
    share: {type: number, default: 0.5, minimum: 0, maximum: 1, x-ui: {widget: slider, step: 0.25}}
    size:
      type: integer
      x-ui: {widget: select, optionsSource: {type: static, values: [{value: 1, label: Small}, {value: 9, label: Large}]}}
    tags: {type: array, items: {type: string, enum: [red, "it's"]}, x-ui: {widget: multi-select}}
    steps: {type: array}
    order: {type: string}
"""
import json

class Echo:
    def eval(self, *arguments):
        yield (json.dumps(arguments),)
$$;
