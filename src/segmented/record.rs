//! The count on the server, by which all users of an array agree on a key's segment.

use futures_util::future::try_join_all;

use super::Segmented;
use crate::error::{Error, ErrorKind, Result};
use crate::keys::Key;
use crate::limits::{self, check_count};
use crate::request::{ArrayAction, Op, Reply};
use crate::scope::Scope;
use crate::session::{INSPECTED_AT_ONCE, Session};

pub(crate) async fn open(scope: &Scope, name: &[u8], count: u32) -> Result<Segmented> {
    let record = scope.session.names.array(name)?;
    check_count("the number of segments", count as usize, limits::SEGMENTS)
        .map_err(|error| error.about(&record))?;
    match recorded(&scope.session, &record, ArrayAction::Open, count).await? {
        found if found == count => Ok(Segmented { scope: scope.clone(), name: name.into(), count }),
        found => Err(conflict(
            &scope.session,
            &record,
            format!("the array has {found} segments, not {count}"),
        )),
    }
}

/// Returns whether there was such an array.
pub(crate) async fn remove(session: &Session, name: &[u8]) -> Result<bool> {
    let record = session.names.array(name)?;
    let count = recorded(session, &record, ArrayAction::Read, 0).await?;
    if count == 0 {
        return Ok(false);
    }
    let last = count.min(*limits::SEGMENTS.end() as u32);
    let segments: Vec<_> = (0..last).map(|index| session.names.segment(name, index)).collect();
    for segments in segments.chunks(INSPECTED_AT_ONCE) {
        let snapshots =
            try_join_all(segments.iter().map(|segment| session.inspect(segment))).await?;
        if let Some(held) = snapshots.iter().position(|snapshot| !snapshot.holders.is_empty()) {
            return Err(conflict(
                session,
                &segments[held],
                "the array cannot be removed while this segment is held".into(),
            ));
        }
    }
    recorded(session, &record, ArrayAction::Remove, count).await?;
    Ok(true)
}

async fn recorded(session: &Session, record: &Key, action: ArrayAction, count: u32) -> Result<u32> {
    let reply = session.request(record, Op::Array { action, count })?.reply().await?;
    Ok(if let Reply::Count(count) = reply { count } else { 0 })
}

fn conflict(session: &Session, key: &Key, cause: String) -> Error {
    Error::new(ErrorKind::Conflict, cause).at(&session.description).about(key)
}
