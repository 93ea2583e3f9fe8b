package handlers_test

import (
	"testing"

	"github.com/switchyard/switchyard/handlers"
	"github.com/switchyard/switchyard/handlers/storetest"
)

func TestMemoryStoreKeepsTheContract(t *testing.T) {
	t.Parallel()
	storetest.Run(t, func(*testing.T) handlers.Store { return handlers.NewMemoryStore() })
}
