//! The header fields of a request to the collector.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;

use super::Error;

/// OTLP's own fields, and those in `variable`. No error quotes its value.
pub(super) fn read(variable: Option<&str>) -> Result<HeaderMap, Error> {
    let mut fields = HeaderMap::new();
    if let Some(name) = variable {
        let value = std::env::var_os(name).filter(|it| !it.is_empty());
        let value = value.ok_or_else(|| Error::Unset(name.into()))?;
        let parsed: Option<HeaderMap> = value.to_str().and_then(parse);
        fields = parsed.ok_or_else(|| Error::Headers(name.into()))?;
    }
    for name in [header::CONTENT_TYPE, header::ACCEPT] {
        fields.insert(name, HeaderValue::from_static("application/x-protobuf"));
    }
    Ok(fields)
}

/// Reads the format of `OTEL_EXPORTER_OTLP_HEADERS`.
pub(super) fn parse(text: &str) -> Option<HeaderMap> {
    let mut fields = HeaderMap::new();
    for pair in text.split(',').filter(|it| !it.trim().is_empty()) {
        let (name, value) = pair.split_once('=')?;
        let name = HeaderName::try_from(name.trim()).ok()?;
        let value: Vec<u8> = percent_decode_str(value.trim()).collect();
        let is_framing = [header::CONTENT_LENGTH, header::TRANSFER_ENCODING].contains(&name);
        if is_framing || value.is_empty() {
            return None;
        }
        fields
            .try_append(name, HeaderValue::try_from(value).ok()?)
            .ok()?;
    }
    (!fields.is_empty()).then_some(fields)
}
