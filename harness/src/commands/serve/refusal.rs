//! Why a request to the API was not served.

use hyper::StatusCode;

pub struct Refusal(pub StatusCode, pub String);

pub fn bad(reason: impl ToString) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, reason.to_string())
}
