# A search page with a table of impressions and a table of events. docs/config.md has every key.
name: shop
workspace: workspace

logs:
  impressions: logs/impressions
  events: logs/events
  columns: {item_id: sku}
  filter: NOT sponsored
  derive:
    discount: 1 - price / list_price

features: [bm25_*, price, discount, stars, brand]

labels:
  dwell_seconds: 30
  weights: {like: 2, purchase: 4}
  negative: [refund]
  attribution_hours_by_signal: {purchase: 72, refund: 336}

propensity:
  context: device

evaluation:
  segments: [device, country]
