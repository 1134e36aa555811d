//! The count on the server, by which all users of an array agree on a key's segment.

use futures_util::future::try_join_all;

use super::Segmented;
use crate::error::{Error, ErrorKind, Result};
use crate::handle::array::{OpenArray, TRUST};
use crate::handle::client::{ClientInner, INSPECTED_AT_ONCE};
use crate::handle::options::HandleOptions;
use crate::limits::{self, check_count};
use crate::protocol::keys::Key;
use crate::protocol::reply::Reply;
use crate::protocol::request::{ArrayAction, Op};
use crate::state::padded;

pub(crate) async fn open(options: &HandleOptions, name: &[u8], count: u32) -> Result<Segmented> {
    let record = options.client.names.array(name)?;
    check_count("the number of segments", count as usize, limits::SEGMENTS)
        .map_err(|error| error.about(&record))?;
    let array = OpenArray::open(&options.client, record, count).await?;
    let options = HandleOptions { array: Some(array.into()), ..options.clone() };
    Ok(Segmented { options, name: name.into(), count })
}

/// Returns whether there was such an array.
pub(crate) async fn remove(client: &ClientInner, name: &[u8]) -> Result<bool> {
    let record = client.names.array(name)?;
    let count = recorded(client, &record, ArrayAction::Read, 0).await?;
    if count == 0 {
        return Ok(false);
    }
    require_free(client, name, count).await?;
    // The handles that are open stop trusting the count meanwhile, or else the removal fails.
    let removal = uuid::Uuid::new_v4().as_u64_pair().1;
    recorded(client, &record, ArrayAction::Prepare(removal), count).await?;
    client.sleep(padded(TRUST)).await;
    require_free(client, name, count).await?;
    if recorded(client, &record, ArrayAction::Remove(removal), count).await? == count {
        return Err(conflict(client, &record, "the array cannot be removed while it is in use"));
    }
    Ok(true)
}

async fn require_free(client: &ClientInner, name: &[u8], count: u32) -> Result<()> {
    let last = count.min(*limits::SEGMENTS.end() as u32);
    let segments: Vec<_> = (0..last).map(|index| client.names.segment(name, index)).collect();
    for segments in segments.chunks(INSPECTED_AT_ONCE) {
        let holds = try_join_all(segments.iter().map(|it| client.peek(it, false))).await?;
        if let Some(held) = holds.iter().position(Option::is_some) {
            return Err(conflict(
                client,
                &segments[held],
                "the array cannot be removed while this segment is held",
            ));
        }
    }
    Ok(())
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

fn conflict(client: &ClientInner, key: &Key, cause: &str) -> Error {
    Error::new(ErrorKind::Conflict, cause).at(&client.description).about(key)
}
