package driver

import (
	"fmt"

	"github.com/switchyard/switchyard/internal/yamlconf"
)

// A Block is one driver's settings for a transport, channel or subscription.
// A driver exports a struct for each level, with yaml tags on its fields.
type Block interface {
	// Driver returns the name of the driver, also on the zero value.
	Driver() string
}

// Blocks holds the blocks of one transport, channel or subscription. A driver
// leaves those of the others alone, so one configuration serves several brokers.
type Blocks []Block

// Decode returns the block of T's driver, or the zero T if there is none.
// A block from a file is decoded strictly, and errors name file and line.
// A driver with no settings at some level decodes an empty struct there.
func Decode[T Block](blocks Blocks) (T, error) {
	var settings T
	for _, block := range blocks {
		if block.Driver() != settings.Driver() {
			continue
		}
		switch block := block.(type) {
		case T:
			return block, nil
		case *yamlconf.Block:
			err := block.Decode(&settings)
			return settings, err
		default:
			return settings, fmt.Errorf("a %T does not belong at this level; use a %T", block, settings)
		}
	}
	return settings, nil
}
