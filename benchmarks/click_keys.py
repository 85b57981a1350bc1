"""The features of the rough clicks. The peers import this too, so it needs no other package."""

# What each feature holds, by its key. The keys have 5 to 19 bytes.
ROUGH_CLICK_KEYS = {
    "label": "label",
    **dict.fromkeys(["views", "clicks_7d", "ad_position", "session_depth", "seconds_since_click"], "count"),
    **dict.fromkeys(["drift", "tz_offset", "price_change", "rank_difference"], "delta"),
    **dict.fromkeys(["ad_id", "user_id", "campaign_id", "advertiser_hash", "publisher_site_id"], "hash"),
    **dict.fromkeys(["price", "ctr_1d", "bid_floor", "dwell_time", "quality_score", "historical_ctr_28d"], "score"),
    **dict.fromkeys(["query", "device", "country", "language", "city_name", "os_version", "ad_category"], "text"),
    **dict.fromkeys(
        ["browser_name", "referrer_host", "creative_format", "landing_page_slug", "user_segment_label"], "text"
    ),
}
