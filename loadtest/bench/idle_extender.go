// The floor for an extender: it keeps every node, scores them all 0, and does not bind.
package main

import (
	"encoding/json"
	"log"
	"net/http"
	"os"
)

type request struct {
	Pod       json.RawMessage
	NodeNames []string
}

type priority struct {
	Host  string
	Score int
}

func answer(reply func(names []string) any) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var args request
		if err := json.NewDecoder(r.Body).Decode(&args); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		json.NewEncoder(w).Encode(reply(args.NodeNames))
	}
}

func main() {
	http.Handle("/filter", answer(func(names []string) any {
		return map[string][]string{"NodeNames": names}
	}))
	http.Handle("/prioritize", answer(func(names []string) any {
		scores := make([]priority, len(names))
		for i, name := range names {
			scores[i].Host = name
		}
		return scores
	}))
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[1], nil))
}
