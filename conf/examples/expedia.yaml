# Expedia's hotel searches, from the ICDM 2013 contest "Personalize Expedia Hotel Searches".
# Download the training data, or a sample of it, and point logs.impressions at it.
name: expedia
workspace: workspace

logs:
  impressions: data/expedia
  columns:
    request_id: srch_id
    item_id: prop_id
    timestamp: date_time
    query: srch_destination_id
    randomized: random_bool
    click: click_bool
    booking: booking_bool

# The log has no dwell, so every click has gain 1.
labels:
  weights: {booking: 5}

# gross_bookings_usd is an outcome, and must stay out.
features:
  - prop_starrating
  - prop_review_score
  - prop_brand_bool
  - prop_location_score1
  - prop_location_score2
  - prop_log_historical_price
  - price_usd
  - promotion_flag
  - orig_destination_distance
  - visitor_hist_*
  - srch_length_of_stay
  - srch_booking_window
  - srch_*_count
  - srch_saturday_night_bool
  - srch_query_affinity_score
  - comp?_rate

# From 2012-11-01 to 2013-06-30, with the last month held out.
window_days: 245
holdout_days: 30
