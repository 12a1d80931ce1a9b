"""`tensorbox label`: a page in the browser for drawing boxes, with a detector that helps.

`project` joins the parts and `api` serves them to the page in `static/`. Nothing that runs in
the server imports TensorFlow: training and detection run in the child processes of `worker`.
"""
