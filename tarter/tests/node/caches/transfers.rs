//! Masters on their way to and from a bucket, which here is one object behind a plain HTTP server.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
};

use super::*;

/// The object. Requests wait for as long as a test holds the lock.
type Bucket = Arc<Mutex<Vec<u8>>>;

fn serve(node: &Node, bucket: &Bucket) {
    let (listener, bucket) = (TcpListener::bind("127.0.0.1:0").unwrap(), bucket.clone());
    node.controller.state.lock().cache_url =
        Some(format!("http://{}/part", listener.local_addr().unwrap()));
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(BufReader::new) {
            let lines = stream.by_ref().lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let sent =
                head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut object = bucket.lock().unwrap();
            if let Some(length) = sent {
                object.resize(length, 0);
                stream.read_exact(&mut object).ok();
            }
            let body = if sent.is_some() { &[][..] } else { &object };
            let head = format!(
                "HTTP/1.1 200 OK\r\nconnection: close\r\netag: a\r\ncontent-length: {}\r\n\r\n",
                body.len()
            );
            stream.get_mut().write_all(&[head.as_bytes(), body].concat()).ok();
        }
    });
}

impl Node {
    fn order_transfer(&self, master: &Master, sha256: Option<Checksum>) -> TransferId {
        let (id, bandwidth) = (TransferId(fastrand::u64(..)), ByteSize::mib(100));
        let transfer = Transfer { id, master: master.clone(), sha256, bandwidth };
        self.assign_caches(|caches| {
            caches.is_wanted = true;
            caches.transfer = Some(transfer);
        });
        id
    }

    #[track_caller]
    fn transfer_ends(&self, id: TransferId, outcome: TransferOutcome) -> TransferReport {
        let report = eventually("the transfer ends", || {
            self.caches().transfer.filter(|report| report.id == id)
        });
        assert_eq!(report.outcome, outcome, "{report:?}");
        report
    }

    fn is_downloading(&self) -> bool {
        self.on_volume("images").iter().any(|path| path.to_str().unwrap().contains("/download-"))
    }
}

/// A new node beside a bucket that has another node's master, with that master and its checksum.
fn beside_a_bucket() -> (Node, Bucket, Master, Option<Checksum>) {
    let (source, bucket) = (warm_node(), Bucket::default());
    serve(&source, &bucket);
    let master = source.caches().masters.remove(0);
    let uploaded =
        source.transfer_ends(source.order_transfer(&master, None), TransferOutcome::Done);
    let node = node();
    serve(&node, &bucket);
    (node, bucket, master, uploaded.sha256)
}

#[test]
fn a_master_reaches_another_node_unless_it_is_damaged_or_too_large() {
    let (node, bucket, master, sha256) = beside_a_bucket();
    node.transfer_ends(node.order_transfer(&master, None), TransferOutcome::Superseded);
    let huge = Master { size: ByteSize::gib(500), ..master.clone() };
    let refused =
        node.transfer_ends(node.order_transfer(&huge, sha256.clone()), TransferOutcome::Failed);
    assert_says(&refused.error, "no room");
    bucket.lock().unwrap()[0] ^= 1;
    node.transfer_ends(node.order_transfer(&master, sha256.clone()), TransferOutcome::Damaged);
    assert_eq!(node.masters(), []);
    node.assert_nothing_leaks();

    bucket.lock().unwrap()[0] ^= 1;
    node.transfer_ends(node.order_transfer(&master, sha256), TransferOutcome::Done);
    assert_eq!(node.caches().masters[0].base, Some(master.generation));
    node.assert_cache_says("first");
}

#[test]
fn a_download_is_cancelled_starts_again_after_a_kill_and_never_replaces_a_jobs_work() {
    let (mut node, bucket, master, sha256) = beside_a_bucket();
    let stall = bucket.lock().unwrap();
    node.order_transfer(&master, sha256.clone());
    until("it begins", || node.is_downloading());
    node.assign_caches(|caches| caches.transfer = None);
    node.assert_nothing_leaks();

    let id = node.order_transfer(&master, sha256);
    until("it begins", || node.is_downloading());
    node.end(nix::sys::signal::Signal::SIGKILL);
    node.run("");
    node.write(&app(), &format!("echo local >{FILE}"));
    drop(stall);
    node.transfer_ends(id, TransferOutcome::Superseded);
    node.assert_cache_says("local");
}

#[test]
fn a_download_gives_way_when_the_disk_is_short() {
    let (node, bucket, master, sha256) = beside_a_bucket();
    let _stall = bucket.lock().unwrap();
    let id = node.order_transfer(&Master { size: ByteSize::gib(10), ..master }, sha256);
    until("it begins", || node.is_downloading());
    node.mac.change(|mac| mac.disk_gb = 85).unwrap();
    assert_says(&node.transfer_ends(id, TransferOutcome::Failed).error, "needed the room");
    node.assert_nothing_leaks();
}
