// Package spool is a bounded queue of messages on disk, one for each channel,
// in a bbolt file. A write is synced before it returns, and a torn one leaves
// the file as it was before.
package spool

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// Errors that callers tell apart.
var (
	ErrFull   = errors.New("the spool is full")
	ErrLocked = errors.New("the spool is in use by another process")
)

const version = "1"

// The file has these buckets. The last two hold a bucket for each channel,
// whose keys are big-endian sequence numbers.
var (
	metaBucket    = []byte("meta")
	waitingBucket = []byte("waiting")
	refusedBucket = []byte("refused")
	versionKey    = []byte("version")
)

// Size is what a channel has in the spool.
type Size struct {
	Waiting, Refused int
	Bytes            int64
}

func (s *Size) add(other Size) {
	s.Waiting += other.Waiting
	s.Refused += other.Refused
	s.Bytes += other.Bytes
}

// A Spool is safe for concurrent use.
type Spool struct {
	db       *bolt.DB
	maxBytes int64

	writing sync.Mutex // keeps sizes in step with the file
	mu      sync.Mutex
	sizes   map[string]Size
}

// Open opens or creates the spool in dir, and locks it.
func Open(dir string, maxBytes int64) (*Spool, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "spool.db")
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second, FreelistType: bolt.FreelistMapType, NoFreelistSync: true})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("%s: %w; give each instance a spool dir of its own", path, ErrLocked)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	s := &Spool{db: db, maxBytes: maxBytes, sizes: map[string]Size{}}
	if err := db.Update(s.load); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), db.Close())
	}
	return s, nil
}

func (s *Spool) load(tx *bolt.Tx) error {
	for _, name := range [][]byte{metaBucket, waitingBucket, refusedBucket} {
		if _, err := tx.CreateBucketIfNotExists(name); err != nil {
			return err
		}
	}
	meta := tx.Bucket(metaBucket)
	if v := meta.Get(versionKey); v != nil && string(v) != version {
		return fmt.Errorf("the spool has format version %q and this release reads %s; use the release that wrote it", v, version)
	}
	for root, one := range map[*bolt.Bucket]Size{tx.Bucket(waitingBucket): {Waiting: 1}, tx.Bucket(refusedBucket): {Refused: 1}} {
		err := root.ForEachBucket(func(channel []byte) error {
			size := s.sizes[string(channel)]
			defer func() { s.sizes[string(channel)] = size }()
			return root.Bucket(channel).ForEach(func(_, value []byte) error {
				one.Bytes = int64(len(value))
				size.add(one)
				return nil
			})
		})
		if err != nil {
			return err
		}
	}
	return meta.Put(versionKey, []byte(version))
}

// Close releases the file.
func (s *Spool) Close() error { return s.db.Close() }

// Sizes returns what each channel has.
func (s *Spool) Sizes() map[string]Size {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.sizes)
}

// change runs one synced transaction on a channel's two queues.
func (s *Spool) change(channel string, f func(waiting, refused *bolt.Bucket, delta *Size) error) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	var delta Size
	err := s.db.Update(func(tx *bolt.Tx) error {
		waiting, err := tx.Bucket(waitingBucket).CreateBucketIfNotExists([]byte(channel))
		if err != nil {
			return err
		}
		refused, err := tx.Bucket(refusedBucket).CreateBucketIfNotExists([]byte(channel))
		if err != nil {
			return err
		}
		waiting.FillPercent, refused.FillPercent = 1, 1 // keys only ever ascend
		return f(waiting, refused, &delta)
	})
	if err != nil {
		return fmt.Errorf("writing %s: %w", s.db.Path(), err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delta.add(s.sizes[channel])
	s.sizes[channel] = delta
	return nil
}

func push(b *bolt.Bucket, value []byte) error {
	seq, err := b.NextSequence()
	if err != nil {
		return err
	}
	return b.Put(key(seq), value)
}

func key(seq uint64) []byte { return binary.BigEndian.AppendUint64(nil, seq) }

// Append stores as many of records as fit, in order, and returns their number.
// It returns an error if that is not all.
func (s *Spool) Append(channel string, records []Record) (int, error) {
	n := 0
	err := s.change(channel, func(waiting, _ *bolt.Bucket, delta *Size) error {
		room := s.maxBytes
		for _, size := range s.Sizes() {
			room -= size.Bytes
		}
		for _, r := range records {
			value, err := r.marshal()
			if err != nil || delta.Bytes+int64(len(value)) > room {
				return err
			}
			if err := push(waiting, value); err != nil {
				return err
			}
			delta.add(Size{Waiting: 1, Bytes: int64(len(value))})
			n++
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	if n < len(records) {
		return n, fmt.Errorf("%w at %d bytes; bring the broker back or raise spool.max_bytes", ErrFull, s.maxBytes)
	}
	return n, nil
}

// Read returns up to limit of a channel's waiting or refused records, oldest
// first, from those after the sequence number after.
func (s *Spool) Read(channel string, refused bool, after uint64, limit int) ([]Record, error) {
	const maxBytes = 16 << 20
	var records []Record
	err := s.db.View(func(tx *bolt.Tx) error {
		root := waitingBucket
		if refused {
			root = refusedBucket
		}
		b := tx.Bucket(root).Bucket([]byte(channel))
		if b == nil {
			return nil
		}
		cursor, size := b.Cursor(), 0
		for k, v := cursor.Seek(key(after + 1)); k != nil && len(records) < limit && size < maxBytes; k, v = cursor.Next() {
			records = append(records, unmarshal(binary.BigEndian.Uint64(k), v))
			size += len(v)
		}
		return nil
	})
	return records, err
}

// Settle removes waiting records. Those with a Refusal are kept as refused.
func (s *Spool) Settle(channel string, records []Record) error {
	return s.change(channel, func(waiting, refused *bolt.Bucket, delta *Size) error {
		return move(records, waiting, Size{Waiting: -1}, refused, Size{Refused: 1}, delta, func(r *Record) bool { return r.Refusal != "" })
	})
}

// Reconsider removes refused records, and with requeue puts them behind the waiting ones.
func (s *Spool) Reconsider(channel string, records []Record, requeue bool) error {
	return s.change(channel, func(waiting, refused *bolt.Bucket, delta *Size) error {
		return move(records, refused, Size{Refused: -1}, waiting, Size{Waiting: 1}, delta, func(r *Record) bool {
			r.Refusal = ""
			return requeue
		})
	})
}

func move(records []Record, from *bolt.Bucket, left Size, to *bolt.Bucket, entered Size, delta *Size, keep func(*Record) bool) error {
	for _, r := range records {
		old := from.Get(key(r.Seq))
		if old == nil {
			continue
		}
		left.Bytes = -int64(len(old))
		delta.add(left)
		if err := from.Delete(key(r.Seq)); err != nil {
			return err
		}
		if !keep(&r) {
			continue
		}
		value, err := r.marshal()
		if err != nil {
			return err
		}
		entered.Bytes = int64(len(value))
		delta.add(entered)
		if err := push(to, value); err != nil {
			return err
		}
	}
	return nil
}
