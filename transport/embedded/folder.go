package embedded

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// What a data folder holds.
const (
	lockFile   = "lock"
	recordFile = "server.json"
	storeDir   = "store"
	format     = 1
)

// A record is what the owner leaves in the folder. Its address and token are of
// use only while the lock is held; the rest is for the next owner too.
type record struct {
	Format int `json:"format"`
	settings
	Address     string `json:"address,omitempty"`
	Token       string `json:"token,omitempty"`
	MQTTAddress string `json:"mqtt_address,omitempty"`
}

// readRecord returns the zero record for a new folder.
func readRecord(dir string) (r record, err error) {
	data, err := os.ReadFile(filepath.Join(dir, recordFile))
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	}
	if err != nil {
		return r, err
	}
	if err := json.Unmarshal(data, &r); err != nil {
		return r, fmt.Errorf("%s is damaged (%w); stop all that use the folder and delete that file, which holds no messages", recordFile, err)
	}
	if r.Format != format {
		return r, fmt.Errorf("it has format %d and this program reads format %d; upgrade the program, or use another folder", r.Format, format)
	}
	return r, nil
}

// write replaces the record in one step. Only the holder of the lock calls it.
func (r record) write(dir string) error {
	r.Format = format
	f, err := os.CreateTemp(dir, recordFile+".*") // readable by this user only
	if err != nil {
		return err
	}
	err = errors.Join(json.NewEncoder(f).Encode(r), f.Sync(), f.Close())
	if err == nil {
		err = os.Rename(f.Name(), filepath.Join(dir, recordFile))
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}
