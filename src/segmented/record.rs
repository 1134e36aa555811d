//! The count on the server, by which all users of an array agree on a key's segment.

use futures_util::future::try_join_all;

use super::Segmented;
use crate::error::{Error, ErrorKind, Result};
use crate::handle::client::{ClientInner, INSPECTED_AT_ONCE};
use crate::handle::options::HandleOptions;
use crate::limits::{self, check_count};
use crate::protocol::keys::Key;
use crate::protocol::reply::Reply;
use crate::protocol::request::{ArrayAction, Op};

pub(crate) async fn open(options: &HandleOptions, name: &[u8], count: u32) -> Result<Segmented> {
    let record = options.client.names.array(name)?;
    check_count("the number of segments", count as usize, limits::SEGMENTS)
        .map_err(|error| error.about(&record))?;
    match recorded(&options.client, &record, ArrayAction::Open, count).await? {
        found if found == count => {
            Ok(Segmented { options: options.clone(), name: name.into(), count })
        }
        found => Err(conflict(
            &options.client,
            &record,
            format!("the array has {found} segments, not {count}"),
        )),
    }
}

/// Returns whether there was such an array.
pub(crate) async fn remove(client: &ClientInner, name: &[u8]) -> Result<bool> {
    let record = client.names.array(name)?;
    let count = recorded(client, &record, ArrayAction::Read, 0).await?;
    if count == 0 {
        return Ok(false);
    }
    let last = count.min(*limits::SEGMENTS.end() as u32);
    let segments: Vec<_> = (0..last).map(|index| client.names.segment(name, index)).collect();
    for segments in segments.chunks(INSPECTED_AT_ONCE) {
        let holds = try_join_all(segments.iter().map(|it| client.peek(it, false))).await?;
        if let Some(held) = holds.iter().position(Option::is_some) {
            return Err(conflict(
                client,
                &segments[held],
                "the array cannot be removed while this segment is held".into(),
            ));
        }
    }
    recorded(client, &record, ArrayAction::Remove, count).await?;
    Ok(true)
}

async fn recorded(
    client: &ClientInner,
    record: &Key,
    action: ArrayAction,
    count: u32,
) -> Result<u32> {
    let reply = client.request(record, Op::Array { action, count })?.reply().await?;
    Ok(if let Reply::Count(count) = reply { count } else { 0 })
}

fn conflict(client: &ClientInner, key: &Key, cause: String) -> Error {
    Error::new(ErrorKind::Conflict, cause).at(&client.description).about(key)
}
