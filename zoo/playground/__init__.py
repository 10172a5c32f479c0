"""The page that `zoo playground` serves. Only `plots`, `page` and `server` need Bokeh."""
