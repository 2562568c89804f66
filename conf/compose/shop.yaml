# The simulated shop that `docker compose up` trains on. The stack itself supplies the workspace,
# the Spark master and the MLflow server.
name: shop
logs:
  impressions: /data/demo-logs/impressions
  events: /data/demo-logs/events
  completion_marker: /data/demo-logs/{date}.done
features:
  [bm25, semantic_match, price, stars, reviews, delivery_days, in_stock, discount, title_hype, margin]
labels:
  dwell_seconds: 30
  weights: {like: 2, purchase: 4}
  negative: [hide]
window_days: 7
training:
  workers: 2 # a log this small would get only one
spark:
  settings:
    # These JVMs live for seconds, too briefly for the optimising compiler to earn its cost.
    spark.driver.extraJavaOptions: -XX:TieredStopAtLevel=1
    spark.executor.extraJavaOptions: -XX:TieredStopAtLevel=1
