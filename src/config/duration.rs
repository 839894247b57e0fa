//! Deserialization of durations such as `30m`.

use anyhow::Result;
use chrono::TimeDelta;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::domain::parse_duration;

pub fn deserialize_optional_duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<TimeDelta>, D::Error> {
    deserialize_duration(deserializer).map(Some)
}

pub fn deserialize_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<TimeDelta, D::Error> {
    let text = String::deserialize(deserializer)
        .map_err(|_| D::Error::custom("a duration needs a unit and quotes, as in \"30m\""))?;
    parse_duration(&text).map_err(D::Error::custom)
}
