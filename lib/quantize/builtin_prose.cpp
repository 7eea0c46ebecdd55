// Many of the people, places and events in these passages are invented.
#include "quantize/builtin_text.hpp"

namespace drywood {
namespace {

// NOLINTBEGIN(bugprone-suspicious-missing-comma,modernize-raw-string-literal)
constexpr std::string_view prose_passages[] = {
    "Kelmouth is a market town and civil parish on the north bank of the River Ader, about "
    "14 miles (23 km) east of the county seat. At the 2011 census it had a population of "
    "8,432. The settlement was first recorded in 1086, and grew rich on the wool trade in "
    "the fourteenth century. Its parish church, a Grade I listed building, was restored "
    "between 1868 and 1872. The railway station closed to passengers in 1964, although "
    "freight continued for another decade.",
    "She had promised herself that she wouldn't look back, but at the gate she did. The "
    "kitchen window was still lit. \"You'll miss the bus,\" her brother said, kicking at the "
    "gravel. \"Then I'll walk.\" He laughed, not unkindly, and handed her the heavier of the "
    "two suitcases. Somewhere behind the orchard a dog began to bark.",
    "Mitochondria generate most of the cell's adenosine triphosphate (ATP) by oxidative "
    "phosphorylation. Electrons from NADH pass along a chain of protein complexes in the "
    "inner membrane, which pump protons outward; the resulting gradient drives ATP synthase. "
    "Mutations in mitochondrial DNA are inherited maternally and tend to affect tissues with "
    "high energy demands, such as muscle, retina and brain.",
    "Margaret Ellen Voss (3 March 1921 – 17 October 1998) was an American actress and "
    "director. Born in Toledo, Ohio, to German immigrants, she made her Broadway debut in "
    "1943 and signed with Paramount the following year. Critics praised her performance as a "
    "widowed schoolteacher in The Long Harvest (1952), for which she received a Golden Globe "
    "nomination. She later appeared in several television series, and taught drama until her "
    "retirement.",
    "Shares fell sharply on Tuesday after the central bank signalled that interest rates "
    "would stay higher for longer. The benchmark index closed down 2.3%, led by property "
    "developers and retailers, while the yield on ten-year bonds rose to 4.61%. \"Nobody "
    "expected them to be this blunt,\" said Priya Raman, chief economist at a Singapore "
    "brokerage. The finance ministry declined to comment.",
    "At dawn on 12 June the 2nd Battalion crossed the canal under heavy artillery fire and "
    "seized the ridge above the village. The defenders counterattacked twice, supported by "
    "tanks, but withdrew during the night after their commander was wounded. General Moreau, "
    "whose supply lines now stretched over 200 kilometres, ordered a halt. Casualties on "
    "both sides exceeded 4,000, and historians still disagree about whether the offensive "
    "shortened the war.",
    "Die Stadt liegt am Fuß der Alpen und ist seit dem Mittelalter ein wichtiger "
    "Handelsplatz. Wer mit dem Zug anreist, erreicht die Altstadt in wenigen Minuten. La "
    "réunion a été reportée à jeudi prochain, parce que plusieurs membres du conseil "
    "n'avaient pas reçu le dossier. El gobierno anunció ayer nuevas medidas para reducir el "
    "precio de la vivienda, aunque los vecinos dudan de que sean suficientes.",
    "The album was recorded in Stockholm over six weeks and released on 9 September 2008. "
    "Its lead single, \"Paper Lanterns\", peaked at number four on the UK Singles Chart and "
    "was certified platinum in Australia. Reviewers compared the layered synthesizers and "
    "falsetto vocals to those of 1980s pop, though some found the lyrics sentimental. The "
    "band promoted it with a tour of Europe and North America, during which their drummer "
    "left.",
    "Heat the oil in a heavy pan, add the onions and a pinch of salt, and cook gently for 10 "
    "minutes until soft. Stir in the garlic, cumin and tomato paste. Pour over 500 ml of "
    "stock, tip in the lentils, and simmer, uncovered, for about half an hour. Taste, "
    "squeeze in some lemon, and serve with yogurt. Leftovers keep for three days in the "
    "fridge.",
    "The grey-crowned warbler is a small insectivorous bird that breeds in montane forest "
    "from Nepal to southern China. Adults measure 11–12 cm in length and weigh around 8 g; "
    "the sexes are alike, but juveniles are duller. The female lays three to five speckled "
    "eggs in a domed nest of moss. First described by a British naturalist in 1845, the "
    "species was moved to its present genus after a molecular study. It is threatened by "
    "habitat loss.",
    "honestly i've had the same problem since the last update, battery drains overnight even "
    "in airplane mode lol. Tried a factory reset, didn't help. Support told me to \"wait for "
    "a patch\"... Anyone know if it's covered by warranty? EDIT: turns out it was the "
    "weather widget!! Thanks everyone :)",
    "Following the death of the emperor in 814, his sons divided the realm, and decades of "
    "civil war weakened royal authority. Bishops and local counts built fortresses, minted "
    "their own coins and collected tolls. According to a chronicle written a century later, "
    "the queen fled to a monastery with the crown jewels; modern scholars regard the story "
    "as legend. Excavations in 1974 uncovered the foundations of a timber hall and fragments "
    "of Byzantine pottery.",
    "The Tenant shall not assign or sublet the Premises without the prior written consent of "
    "the Landlord, which shall not be unreasonably withheld. Subject to Section 7(b), either "
    "party may terminate this Agreement on thirty (30) days' notice. On appeal, the court "
    "held that the statute did not apply retroactively, reversed the judgment, and remanded "
    "the case for a new trial.",
    "United began the season with five straight wins, but injuries to their captain and "
    "goalkeeper left them ninth by Christmas. In the cup final, played before 61,000 "
    "spectators, Okafor equalised in the 88th minute and scored again in extra time for a "
    "3–2 victory. He finished the year with 27 goals in 44 appearances, a club record, and "
    "was named Player of the Year. The manager resigned in May.",
    "长江是中国最长的河流，流经十一个省区，最后注入东海。今天下午可能会下雨，出门请带伞。明日"
    "の会議は午前十時から始まりますので、資料を準備してください。Вчера вечером мы долго "
    "гуляли по городу и говорили о будущем.",
    "A tropical depression formed west of the Cape Verde Islands on August 21 and "
    "strengthened into a hurricane three days later. It reached peak winds of 140 mph (220 "
    "km/h) before turning north and making landfall in Louisiana. Heavy rain flooded "
    "highways, destroyed crops and left some 300,000 homes without electricity. Damage was "
    "estimated at $1.2 billion. The remnants dissipated over Ontario.",
    "What do we owe to people who do not yet exist? Utilitarians answer that their happiness "
    "counts as much as ours, yet this seems to demand enormous sacrifices. Kant would ask "
    "instead whether we could will our conduct as a universal law. Neither view, I shall "
    "argue, explains why we feel gratitude toward the dead, or shame before our "
    "grandchildren.",
    "The game is a turn-based role-playing adventure in which the player leads a squad of "
    "mercenaries across a ruined kingdom. Each character belongs to one of six classes and "
    "learns new abilities by earning experience. Development began in 2009 with a team of "
    "twelve; the composer recorded the score with a live orchestra. It sold 150,000 copies "
    "in Japan in its first week, and a sequel was announced for the PlayStation.",
    "In a randomized, double-blind trial, 1,204 patients with type 2 diabetes received "
    "either 10 mg daily or placebo. After 52 weeks, mean blood pressure was lower in the "
    "treatment group (95% CI, 2.1 to 5.8; p < 0.001). The most common adverse events were "
    "nausea and dizziness. Seek medical advice at once if you notice swelling, chest pain or "
    "shortness of breath.",
    "Du Wen was among the most admired poets of his dynasty, though little of his work was "
    "known in his lifetime. Having twice failed the civil service examination, he travelled "
    "through the southern provinces, living on the generosity of friends. His late verses, "
    "composed during the rebellion, dwell on exile, famine and old age. Translators have "
    "struggled with their compressed syntax, and one called him \"a historian who happened "
    "to rhyme\".",
    "Dear Mr. Alvarez, thank you for your email of 4 April. Unfortunately the item you "
    "ordered (#A-20931) is out of stock, and we do not expect a delivery before the end of "
    "the month. We can offer a full refund or a replacement in blue. Please accept our "
    "apologies for the inconvenience. Kind regards, Hannah Schultz, Customer Service",
    "The two ships of the class displaced 18,500 tons and carried ten 12-inch guns in five "
    "turrets. Steam turbines, fed by coal-fired boilers, gave a top speed of 21 knots. Laid "
    "down in 1908 and commissioned in 1911, the lead vessel served with the fleet in the "
    "North Sea, escorted convoys, and was sold for scrap under the terms of the naval "
    "treaty. Her sister struck a mine and sank with the loss of 57 men.",
    "A star spends most of its life fusing hydrogen into helium. When the core is exhausted "
    "it contracts, and the outer layers swell into a red giant. Stars more than eight times "
    "as massive as the Sun explode as supernovae, scattering iron and other heavy elements. "
    "Astronomers infer a planet's radius from the light that it blocks, and its mass from "
    "the Doppler shift of the spectrum.",
    "In the episode, which first aired on NBC in November 2004, Dana discovers that her "
    "father has secretly sold the restaurant, while Marcus tries to impress his new boss by "
    "pretending to speak Italian. It was written by the show's creator and watched by 7.9 "
    "million viewers. The closing scene was largely improvised. Several critics ranked it "
    "among the best of the third season, despite a subplot that one described as "
    "\"pointless\".",
    "Elected to the Senate in 1932, he supported public works, opposed the tariff, and "
    "clashed repeatedly with the governor over patronage. The bill passed by 52 votes to 41 "
    "but was vetoed. After his party lost its majority, opponents accused him of accepting "
    "bribes from a mining company; an inquiry found no evidence. Women, who had gained the "
    "vote only recently, organised much of his last campaign.",
    "The wind is in the barley, and the light is going down; / I hear the bells of evening "
    "from a far and faithful town. O Lord, thou hast been our refuge, said the old priest, "
    "and the people answered him. Then the fox, who had eaten nothing for three days, bowed "
    "low to the crow and begged her to sing.",
    "State Route 47 runs for 38.6 miles through farmland and pine forest. From its southern "
    "terminus at an interchange with Interstate 80, the two-lane road heads northwest, "
    "crosses a creek on a steel truss bridge, and passes the university campus. The route "
    "was designated in 1926 and paved by 1935. A bypass, proposed in the 1970s, was "
    "abandoned because of its cost and the objections of residents.",
    "A pesquisa mostrou que a maioria dos estudantes prefere estudar à noite. Il museo "
    "resterà chiuso fino a lunedì per lavori di restauro. Het weer wordt morgen zonnig, met "
    "een zwakke wind uit het oosten. Dziękuję bardzo za pomoc. 오늘은 날씨가 정말 좋네요. "
    "شكرا جزيلا على مساعدتك. भारत एक विशाल देश है।",
    "The temple stands on a granite platform and is entered through a carved gateway that "
    "depicts Shiva and his attendants. Inscriptions record gifts of land, cattle and gold by "
    "merchants as well as kings. Its tower collapsed in an earthquake and was rebuilt in "
    "brick. Pilgrims gather each spring for a nine-day festival, when the image of the "
    "goddess is carried through the streets on a wooden chariot.",
    "Sodium reacts violently with water, giving hydrogen and a strongly alkaline solution. "
    "Like the other metals of its group it has one valence electron, a low melting point "
    "(97.8 °C) and only one stable isotope. It is produced by electrolysis of the molten "
    "chloride. Its compounds are used in glass, soap and paper, and its vapour gives street "
    "lamps their yellow glow.",
    "Whether you're planning a weekend away or the trip of a lifetime, our guides have you "
    "covered. Wander the cobbled lanes of Lisbon, snorkel above coral reefs, or simply relax "
    "by the pool. Book before June 30 and save up to 25%! Children under 12 stay free. Sign "
    "up for our newsletter, and follow us for more tips, reviews and exclusive offers.",
    "The novel follows an orphaned clerk who inherits a failing cotton mill and falls in "
    "love with a union organiser. Published in monthly parts in 1854, it was attacked as "
    "immoral and sold poorly. Feminist critics revived it in the twentieth century, reading "
    "the locked attic as a symbol of marriage. The author's letters suggest that she had "
    "planned a darker ending, but was dissuaded by her publisher.",
    "When a packet arrives, the router looks up its destination address and forwards it to "
    "the next hop. TCP detects losses by means of acknowledgements and halves its sending "
    "rate in response. Encryption protects the contents, but not the fact that two machines "
    "are talking. A cache close to the user can cut latency from hundreds of milliseconds to "
    "a few, at the risk of serving stale data.",
    "Coffee, cocoa and copper account for two thirds of the country's exports. After "
    "independence in 1962 the government nationalised the banks and invested in schools, and "
    "literacy rose from 18 to 64 percent within a generation. A military coup, drought and "
    "falling prices reversed many of those gains. Today nearly half of the population lives "
    "in the capital, where French and several indigenous languages are spoken.",
    "\"Where were you on Friday night?\" the inspector asked. Thomas stared at his hands. He "
    "could hear the clock, the rain, his own ridiculous heart. \"At home.\" \"Alone?\" "
    "\"I've told you.\" She slid a photograph across the table, and waited. It was blurred, "
    "but there was no mistaking the coat, or the man who lay at the bottom of the stairs.",
    "The painting, in oil on oak panel, shows a merchant and his wife beside an open window. "
    "Infrared examination has revealed that the artist moved her hand and painted out a dog. "
    "It passed through several private collections before the National Gallery bought it in "
    "1891 for £630. Its attribution, long disputed, rests on the handling of the drapery and "
    "on a date found beneath the frame.",
    "Children learn best when they feel safe enough to be wrong. Rather than praising "
    "talent, try describing what they did: you checked your answer, you kept going. Regular "
    "sleep and exercise help with anxiety, too. If low mood lasts more than a couple of "
    "weeks, or gets in the way of school and friendships, it is worth talking to a doctor or "
    "counsellor.",
    "The fungus produces a convex, reddish-brown cap up to 9 cm wide, with crowded white "
    "gills and a hollow stem. It grows on decaying beech wood in autumn and is easily "
    "confused with a poisonous relative. The surrounding plateau consists of limestone laid "
    "down in a shallow Jurassic sea, and was later carved by glaciers. Fossils found there "
    "include ammonites, teeth, and the partial skull of a large predatory dinosaur.",
    "Founded in a garage in 1977, the company made calculators before turning to medical "
    "instruments. It went public in 1986, acquired its largest rival, and by 2001 employed "
    "23,000 people. Revenue for the fourth quarter was €412 million, up 6% year on year, but "
    "margins narrowed owing to higher wages. The board has appointed an interim chief "
    "executive and suspended the dividend.",
    "The aircraft took off from Nairobi at 06:42 with 94 passengers and crew. Eleven minutes "
    "later the pilot reported smoke in the cockpit and asked to return. Investigators "
    "concluded that chafed wiring had ignited the insulation, and recommended inspections of "
    "the whole fleet. The squadron that flew the search had been formed in 1940, and had "
    "operated bombers in North Africa and Italy.",
    "He was drafted in the second round out of Michigan State, where he had played both "
    "football and baseball. As a rookie he rushed for 1,104 yards and nine touchdowns. "
    "Traded to Denver after a contract dispute, he tore a knee ligament in the playoffs and "
    "never regained his speed. In cricket, meanwhile, Australia declared at 412 for 6 and "
    "won the second Test by an innings.",
    "The symphony opens with a slow introduction in D minor, from which the horns draw the "
    "main theme. A scherzo follows, and then a set of variations for strings alone. The "
    "first performance, in Vienna, was under-rehearsed and coldly received. Jazz musicians "
    "later borrowed its harmonies, and a film of 1968 made the finale familiar to millions "
    "who had never entered a concert hall.",
    "Global emissions must fall steeply if warming is to be kept below two degrees, the "
    "report warns. Solar panels and batteries have become far cheaper, but cement, steel and "
    "aviation remain hard to clean up. Farmers in the delta already contend with salt in "
    "their wells. Protesters gathered outside the summit on Saturday, and police said that "
    "31 people had been arrested.",
    "To replace the cartridge, switch off the water supply and open the tap to release the "
    "pressure. Prise off the cap, undo the screw beneath it, and lift the handle clear. Do "
    "not overtighten the nut. If the engine turns over but will not start, check the fuel, "
    "the spark plugs and the air filter, in that order. Always wear gloves and eye "
    "protection.",
    "The school was established by Jesuit missionaries in 1851 and admitted girls from 1970. "
    "Its library, designed in the Gothic Revival style, holds some 40,000 volumes, among "
    "them a Hebrew manuscript and an early atlas. Alumni include two prime ministers and a "
    "Nobel laureate in physics. A fire in January 1995 gutted the east wing, which reopened "
    "three years later as a museum.",
    "Filming took place in New Zealand and Morocco on a budget of $85 million. The director "
    "insisted on miniatures rather than computer graphics, and the lead actor performed most "
    "of his own stunts. The story concerns a smuggler who must carry a child across a desert "
    "ruled by machines. Although it disappointed at the box office, it won Academy Awards "
    "for sound and costume design, and has since gained a cult following.",
    "I grew up thinking that my grandmother disliked us. She never hugged anybody, and she "
    "counted the biscuits. Only after the funeral, when we were clearing her flat, did I "
    "find the shoebox: every drawing, every school report, every postcard we had ever sent, "
    "in order, with the date pencilled on the back. I sat on the floor and read until it got "
    "dark.",
    "The expedition left Hobart in December with two ships, forty dogs and provisions for "
    "eighteen months. Pack ice trapped them within sight of the coast. While the geologist "
    "mapped the mountains, a party of three set out for the magnetic pole, hauling their "
    "sledges by hand; only one returned. The island that they named after their patron is "
    "now a nature reserve, home to seals and half a million penguins.",
    "Speakers of the language distinguish three genders and seven cases, and usually place "
    "the verb last. Many words for trade and religion were borrowed from Arabic and Persian. "
    "In the traditional account, the god of thunder stole fire from his brother and hid it "
    "in a tree, which is why wood burns. Such tales were passed on orally until a village "
    "teacher wrote them down in the 1890s.",
    "The dam, completed in 1958, is 112 metres high and supplies a fifth of the region's "
    "power. Its construction displaced eleven villages, whose inhabitants received little "
    "compensation. Workers went on strike the next winter, demanding an eight-hour day, and "
    "the authorities sent in troops. A memorial was unveiled on the fiftieth anniversary, "
    "and the president issued a formal apology.",
    "Most infections are mild and clear up within a week. The virus spreads through "
    "droplets, binds to receptors in the airway, and provokes an immune response that causes "
    "fever. Before a vaccine became available in 1963, epidemics recurred every two or three "
    "years. Horses, sheep and other livestock suffer from related diseases, which breeders "
    "control by quarantine.",
    "Born into a family of Sicilian fishermen, the future cardinal studied law at Bologna "
    "and entered the service of the Duke of Milan. He negotiated the marriage of the duke's "
    "daughter to the heir of Aragon, and was rewarded with an abbey. Contemporaries thought "
    "him learned, vain and incorruptible. He died of plague in 1478, leaving his books to "
    "the city and his debts to his nephew.",
};
// NOLINTEND(bugprone-suspicious-missing-comma,modernize-raw-string-literal)

}  // namespace

std::span<const std::string_view> builtin_prose() noexcept { return prose_passages; }

}  // namespace drywood
