package main

import (
	"fmt"
	"strings"
	"unicode"
)

// printMermaid draws each transport as a box. Nodes have numbers for ids, since
// a name can hold anything.
func printMermaid(out *output, plan []part) {
	type key struct{ kind, name string }
	ids := map[key]string{}
	id := func(kind, name string) string {
		if ids[key{kind, name}] == "" {
			ids[key{kind, name}] = fmt.Sprintf("%s%d", kind, len(ids))
		}
		return ids[key{kind, name}]
	}
	nodes := map[string][]string{} // by transport
	node := func(transport, id, shape, text string) {
		nodes[transport] = append(nodes[transport], id+fmt.Sprintf(shape, label(text)))
	}
	var edges []string
	edge := func(from, arrow, text, to string) {
		edges = append(edges, fmt.Sprintf("%s %s|%s| %s", from, arrow, label(text), to))
	}
	for _, p := range plan {
		switch topics := strings.Join(p.Topics, ", "); p.Kind {
		case "channel":
			node(p.Transport, id("channel", p.Name), "([%s])", p.Name)
		case "binding":
			edge(id("channel", p.Channel), "-->", topics, id("channel", p.Name))
		case "subscription":
			self := id("subscription", p.Name)
			node(p.Transport, self, "[%s]", p.Name)
			edge(id("channel", p.Channel), "-->", topics, self)
			if len(p.Retry) > 0 {
				node(p.Failures, id("ladder", p.Name), "{{%s}}", strings.Join(p.Retry, ", "))
				edge(self, "<-.->", "retry", id("ladder", p.Name))
			}
			if p.Parking != "" {
				node(p.Failures, id("parking", p.Name), "[(%s)]", p.Parking)
				edge(self, "-.->", "park", id("parking", p.Name))
			}
		case "bridge":
			edge(id("subscription", p.Subscription), "==>", p.Name, id("channel", p.To))
		}
	}
	out.linef("flowchart LR")
	for _, p := range plan {
		if p.Kind == "transport" {
			out.linef("  subgraph %s[%s]", id("transport", p.Name), label(p.Name))
			for _, line := range nodes[p.Name] {
				out.linef("    %s", line)
			}
			out.linef("  end")
		}
	}
	for _, line := range edges {
		out.linef("  %s", line)
	}
}

// label quotes text, with Mermaid's #35; codes for what it would read as markup.
func label(text string) string {
	var quoted strings.Builder
	for _, r := range text {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" .,-/:", r) {
			quoted.WriteRune(r)
		} else {
			fmt.Fprintf(&quoted, "#%d;", r)
		}
	}
	return `"` + quoted.String() + `"`
}
