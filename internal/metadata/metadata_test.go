package metadata_test

import (
	"encoding/json"
	"maps"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/internal/metadata"
)

func TestARowOfVersion1IsStillWrittenAndRead(t *testing.T) {
	data, err := os.ReadFile("testdata/v1.json")
	if err != nil {
		t.Fatal(err)
	}
	var row struct {
		UUID     string
		Metadata map[string]string
	}
	if err := json.Unmarshal(data, &row); err != nil {
		t.Fatal(err)
	}
	at := time.Date(2026, 3, 4, 5, 6, 7, 8, time.UTC)
	want := envelope.Envelope{
		ID: "an id that is too long for a column of 36 bytes", Type: "order.placed", Topic: "orders.eu", CorrelationID: "ann", CausationID: "cause",
		ReplyTo: "caller", Time: at, Deadline: at.Add(time.Hour), ContentType: "application/json",
		Headers: map[string]string{"tenant": "acme", "correlation_id": "a header"},
	}
	mapping := metadata.Mapping{ShortUUID: true}
	if got := mapping.Decode(row.UUID, row.Metadata, nil); !reflect.DeepEqual(got, want) {
		t.Errorf("read\n%+v, want\n%+v", got, want)
	}
	if uuid, got := mapping.Encode(want); uuid != row.UUID || !maps.Equal(got, row.Metadata) {
		t.Errorf("wrote %s with %v", uuid, got)
	}
}

func TestWhatAForeignMessageGetsWrongIsNotTakenForAField(t *testing.T) {
	got := metadata.Mapping{TypeHeader: "name"}.Decode("theirs", map[string]string{
		"switchyard-id": "copied from another message", "switchyard-time": "noon", "name": "Booked",
	}, nil)
	want := envelope.Envelope{ID: "theirs", Type: "Booked", Headers: map[string]string{"switchyard-time": "noon", "name": "Booked"}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("read\n%+v, want\n%+v", got, want)
	}
}
